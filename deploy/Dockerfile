# From the repository's root: docker build --file deploy/Dockerfile --tag smcbandit .
FROM python:3.11.13-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY worker worker
RUN python -m venv /opt/smcbandit
RUN /opt/smcbandit/bin/pip install --quiet --no-cache-dir --constraint constraints.txt ".[msk,schema-registry,server]"

FROM python:3.11.13-slim-bookworm
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/smcbandit smcbandit
COPY --from=build /opt/smcbandit /opt/smcbandit
# The kernels are compiled for the host's own processor, so they are cached beside the checkpoints.
ENV PATH=/opt/smcbandit/bin:$PATH \
    NUMBA_CACHE_DIR=/var/lib/smcbandit/kernels \
    OMP_NUM_THREADS=1 \
    SMCBANDIT_STATE_DIR=/var/lib/smcbandit \
    SMCBANDIT_LISTEN=0.0.0.0:9464
USER 10001:10001
WORKDIR /var/lib/smcbandit
EXPOSE 9464 9480
ENTRYPOINT ["smcbandit"]
CMD ["run"]
