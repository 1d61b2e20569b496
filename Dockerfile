# Any image with Python 3.11 or later, and its venv module, will do as the base.
ARG BASE=python:3.11-slim

FROM $BASE AS build
COPY pyproject.toml constraints.txt README.md /src/
COPY operator /src/operator
RUN python3 -m venv /opt/heddle && /opt/heddle/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src

FROM $BASE
COPY --from=build /opt/heddle /opt/heddle
# Scheduling is one thread's work, on arrays too small for a pool to pay.
ENV PATH=/opt/heddle/bin:$PATH OPENBLAS_NUM_THREADS=1
USER 65532:65532
ENTRYPOINT ["heddle"]
CMD ["run"]
