# From the root of the clone: docker build -f examples/deploy/Dockerfile -t tardis .
FROM python:3.13-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY tardis /src/tardis
COPY client/tardis_client /src/client/tardis_client
COPY pytest_tardis /src/pytest_tardis
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[postgres]' \
    && useradd --uid 10001 tardis \
    && install -d -o tardis -m 700 /var/lib/tardis
COPY examples/deploy/alive.py /src/

USER 10001
WORKDIR /var/lib/tardis
VOLUME /var/lib/tardis
ENV PYTHONUNBUFFERED=1
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=60s CMD ["python", "-P", "/src/alive.py"]
ENTRYPOINT ["tardis"]
CMD ["serve", "--host", "0.0.0.0"]
