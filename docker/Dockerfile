# Build from the top of the checkout: docker build -f docker/Dockerfile -t ipusim .
FROM python:3.12-slim AS build
# On aarch64, pip compiles pymetis and pyamg, which have no wheels there. The compiler stays in this stage.
RUN apt-get update && apt-get install -y --no-install-recommends build-essential
WORKDIR /source
COPY . .
RUN python -m venv /opt/ipusim && /opt/ipusim/bin/pip install --no-cache-dir .

FROM python:3.12-slim
# KubeRay's health probes may call wget. Its login shell resets PATH, hence the profile.
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && echo 'export PATH=/opt/ipusim/bin:$PATH' > /etc/profile.d/ipusim.sh \
    && useradd --create-home --uid 1000 ipusim
COPY --from=build /opt/ipusim /opt/ipusim
ENV PATH=/opt/ipusim/bin:$PATH \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled
USER 1000
WORKDIR /home/ipusim
# Without this file, Ray's head asks cloud metadata servers where it runs.
RUN echo '{}' > ray_bootstrap_config.yaml
CMD ["ipusim", "--help"]
