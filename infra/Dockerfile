# One image for the server, the CPU workers and Dask. The GPU worker's is the same with the extra `models`.
FROM python:3.11-slim

ARG EXTRAS=dask,s3,parquet
COPY . /tmp/tokenmill
RUN pip install --no-cache-dir --constraint /tmp/tokenmill/infra/constraints.txt "/tmp/tokenmill[${EXTRAS}]" \
    && rm -r /tmp/tokenmill \
    && useradd --create-home --uid 1000 tokenmill \
    && install --directory --owner tokenmill /data /home/tokenmill/.tokenmill /home/tokenmill/.cache

USER tokenmill
WORKDIR /data
# The installed package is read-only to this user, so compiled kernels are kept here.
ENV NUMBA_CACHE_DIR=/home/tokenmill/.cache/numba DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
CMD ["tokenmill", "--help"]
