ARG BASE=python:3.12-slim
FROM ${BASE} AS build
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/hangar \
    && /opt/hangar/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[all]'

FROM ${BASE}
COPY --from=build /opt/hangar /opt/hangar
ENV PATH=/opt/hangar/bin:$PATH HOME=/nonexistent
USER 65532:65532
ENTRYPOINT ["hangar"]
CMD ["manager"]
