# From the top of the checkout: docker build -f docker/Dockerfile -t jobtide .
FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE /src/
COPY connectors /src/connectors
COPY pipeline /src/pipeline
COPY schemas /src/schemas
RUN pip install --no-cache-dir /src && rm -r /src && useradd --create-home jobtide
USER jobtide
WORKDIR /home/jobtide
ENTRYPOINT ["jobtide"]
