# docker compose up, then open the URLs that it prints.
services:
  shotcaller:
    build:
      context: .
      args:
        TORCH: ${TORCH:-cpu}
    # For a nightly run, add: --nightly, esc50, --at, "02:00", --timezone, Europe/Paris
    command: [serve, --host, 0.0.0.0]
    environment:
      # Optional. Unlike the token, a password stays valid after a restart.
      SHOTCALLER_PASSWORD: ${SHOTCALLER_PASSWORD:-}
    ports:
      - 127.0.0.1:4200:4200
      - 127.0.0.1:8501:8501
    volumes:
      - data:/data
      # - ./sounds:/sounds:ro
    # With TORCH=cuda:
    # gpus: all
    init: true
    restart: unless-stopped
    stop_grace_period: 40s

volumes:
  data:
