FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY detectors detectors
COPY dataflows dataflows
COPY oddwatch oddwatch
RUN python -m venv /opt/oddwatch \
    && /opt/oddwatch/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres,registry]'

FROM python:3.12-slim
# LightGBM's wheel links to OpenMP and does not bundle it.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -r /var/lib/apt/lists/*
COPY --from=build /opt/oddwatch /opt/oddwatch
RUN useradd --uid 10001 --create-home oddwatch \
    && install --directory --owner oddwatch --mode 700 /var/lib/oddwatch
USER 10001
WORKDIR /var/lib/oddwatch
ENV PATH=/opt/oddwatch/bin:$PATH NUMBA_CACHE_DIR=/var/lib/oddwatch/compiled
EXPOSE 9464
ENTRYPOINT ["oddwatch"]
CMD ["run", "--config", "/etc/oddwatch/oddwatch.toml"]
