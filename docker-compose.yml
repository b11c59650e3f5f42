# Berth on PostgreSQL. Both secrets come from the environment or from .env; see docs/deploying.md.
name: berth

services:
  berth:
    build: .
    environment:
      BERTH_ADMIN_TOKEN: ${BERTH_ADMIN_TOKEN:?set it to a long random secret}
      BERTH_DATABASE_URL: postgresql://berth@postgres/berth
      # Beside the URL and not in it, where characters such as @ and / would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random secret}
    ports:
      - "${BERTH_PUBLISH:-127.0.0.1:8000}:8000"
    volumes:
      - planner:/var/lib/berth
    depends_on:
      postgres:
        condition: service_healthy
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: berth
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random secret}
    volumes:
      - ledger:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the temporary server that sets up a new volume answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, berth]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  ledger:
  planner:
