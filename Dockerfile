FROM python:3.11-slim AS build
# Such as [mcp,langgraph].
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY server server
RUN python -m venv /opt/turnwire \
    && /opt/turnwire/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home --home-dir /data turnwire \
    && install --directory --owner turnwire /data
COPY --from=build /opt/turnwire /opt/turnwire
# With this address the server does not start until it is given a way to authenticate callers.
ENV PATH=/opt/turnwire/bin:$PATH \
    TURNWIRE_LISTEN=0.0.0.0:50051 \
    TURNWIRE_STORE=/data/turnwire.db
USER 10001
WORKDIR /app
VOLUME /data
EXPOSE 50051
ENTRYPOINT ["turnwire"]
CMD ["serve"]
