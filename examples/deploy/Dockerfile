# From the root of the clone: docker build -f examples/deploy/Dockerfile -t tardis .
FROM python:3.13-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY tardis /src/tardis
COPY client /src/client
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && useradd --uid 10001 tardis \
    && install -d -o tardis -m 700 /var/lib/tardis

USER 10001
WORKDIR /var/lib/tardis
VOLUME /var/lib/tardis
ENV PYTHONUNBUFFERED=1
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["tardis"]
CMD ["serve", "--host", "0.0.0.0"]
