# One image for Dataflow's template launcher, its workers, Flink's Python workers and the exporter.
#   docker build --platform linux/amd64 -f deploy/Dockerfile -t bayes-stream .
FROM gcr.io/dataflow-templates-base/python314-template-launcher-base AS launcher

FROM apache/beam_python3.14_sdk:2.79.0
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/
COPY pyproject.toml README.md LICENSE /source/
COPY bayes_stream /source/bayes_stream
COPY pipeline /pipeline
RUN pip install --no-cache-dir "/source[aws,gcp,kafka]" "apache-beam==2.79.0"

# Numba keeps machine code by processor, so name one that all the workers can stand in for.
# An empty list of features means those of that processor, and not the build machine's.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/kernels
COPY deploy/compile_kernels.py /source/
RUN python /source/compile_kernels.py && chmod -R a+rX /kernels

# The base image's entry point starts a worker. The launcher is run in its place.
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/pipeline/main.py
