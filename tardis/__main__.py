from tardis.cli.main import main

main()
