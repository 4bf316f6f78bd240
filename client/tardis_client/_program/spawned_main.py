"""The main script of a process that `multiprocessing` spawns from a worker: it imports the worker's module."""

import os

MODULE_VARIABLE = "_TARDIS_WORKER_MODULE"

if __name__ == "__mp_main__":
    __import__(os.environ[MODULE_VARIABLE])
