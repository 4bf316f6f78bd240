# A router, and the shop example's billing worker.
services:
  router:
    build: &build
      context: ../..
      dockerfile: examples/deploy/Dockerfile
    environment:
      TARDIS_AUTH_ADMIN_TOKEN: ${ADMIN_TOKEN:?set it to the output of openssl rand -hex 32}
      TARDIS_AUTH_CLIENT_TOKEN: ${CLIENT_TOKEN:?set it to the output of openssl rand -hex 32}
    ports:
      - "127.0.0.1:8000:8000"
    volumes:
      - data:/var/lib/tardis
    restart: unless-stopped
    stop_grace_period: 30s

  billing:
    build: *build
    command: ["worker", "billing:client", "--processes", "2"]
    working_dir: /shop
    environment:
      TARDIS_URL: http://router:8000
      TARDIS_TOKEN: ${CLIENT_TOKEN}
    volumes:
      - ../shop:/shop:ro
    # At shutdown it then stops first, while the router can still take its acks.
    depends_on: [router]
    healthcheck:
      disable: true
    restart: unless-stopped
    # More than the client's grace of 25 s.
    stop_grace_period: 40s

volumes:
  data:
