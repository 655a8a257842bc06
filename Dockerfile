FROM python:3.11-slim AS build
RUN python -m venv /opt/tradex
WORKDIR /source
COPY pyproject.toml setup.py MANIFEST.in README.md ./
COPY alembic alembic
COPY tradex tradex
RUN /opt/tradex/bin/pip install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/tradex /opt/tradex
ENV PATH=/opt/tradex/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 1000 tradex
USER tradex
WORKDIR /home/tradex
CMD ["tradex", "--help"]
