# From the top of the checkout: docker build -f docker/Dockerfile -t jobtide .
FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /src/
COPY connectors /src/connectors
COPY pipeline /src/pipeline
COPY schemas /src/schemas
RUN python -m venv --without-pip /opt/jobtide && pip --python /opt/jobtide install --no-cache-dir /src

FROM python:3.13-slim
COPY --from=build /opt/jobtide /opt/jobtide
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home jobtide && install --directory --owner jobtide /lake
ENV PATH=/opt/jobtide/bin:$PATH
USER 10001
WORKDIR /home/jobtide
ENTRYPOINT ["jobtide"]
CMD ["--help"]
