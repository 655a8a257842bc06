# Keeps a cluster whose store is in the volume `minio` on the MinIO image that its machine already has:
#
#   docker compose -f docker-compose.yml -f deploy/compose-minio.yml up --build --wait
services:
  s3:
    image: ${MINIO_IMAGE:-minio/minio:RELEASE.2025-01-20T14-49-07Z}
    entrypoint: [minio, server, /data]
    environment:
      MINIO_ROOT_USER: tradex
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD:-${MINIO_PASSWORD:-}}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    volumes: [minio:/data]
    healthcheck:
      test: [CMD, mc, ready, local]

volumes:
  minio:
