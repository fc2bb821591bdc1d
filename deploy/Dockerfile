# Untested. From the repository's root:
#   docker build -f deploy/Dockerfile -t slidequery .
#   docker run --stop-timeout 45 -e SLIDEQUERY_TOKEN -p 50051:50051 -p 50052:50052 \
#       -v /etc/slidequery/tls:/tls:ro \
#       -e SLIDEQUERY_TLS_CERT=/tls/cert.pem -e SLIDEQUERY_TLS_KEY=/tls/key.pem \
#       -v /data/slides:/slides:ro -v slidequery:/home/slidequery slidequery
# Add --gpus all for NVIDIA GPUs, and -e SLIDEQUERY_ALLOWED_HOSTS=NAME for the host's name.
FROM python:3.11-slim
COPY pyproject.toml README.md /source/
COPY pathrag /source/pathrag
COPY pknet /source/pknet
COPY plugin_server /source/plugin_server
COPY qupath_scripts /source/qupath_scripts
RUN pip install --no-cache-dir /source && useradd --create-home slidequery
USER slidequery
EXPOSE 50051 50052
ENTRYPOINT ["slidequery"]
CMD ["serve", "--host", "0.0.0.0", "--root", "/slides"]
