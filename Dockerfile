FROM python:3.13-slim-bookworm AS build

# Annoy has no wheels, and left to itself it would compile for the building machine's CPU.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && pip install --no-cache-dir uv==0.14.0
ENV ANNOY_COMPILER_ARGS=-O3,-ffast-math,-fno-associative-math,-fpermissive,-std=c++14,-DANNOYLIB_MULTITHREADED_BUILD
ENV UV_PROJECT_ENVIRONMENT=/opt/foldin UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never

WORKDIR /usr/src/foldin
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-default-groups --extra annoy --no-install-project
COPY . ./
RUN uv sync --frozen --no-default-groups --extra annoy --no-editable


FROM python:3.13-slim-bookworm

RUN useradd --uid 10001 --create-home --home-dir /var/lib/foldin foldin
COPY --from=build /opt/foldin /opt/foldin
ENV PATH=/opt/foldin/bin:$PATH PYTHONUNBUFFERED=1
ENV FOLDIN_DATA_DIR=/var/lib/foldin/data NUMBA_CACHE_DIR=/var/lib/foldin/kernels

USER 10001
VOLUME /var/lib/foldin
WORKDIR /var/lib/foldin
EXPOSE 8000
ENTRYPOINT ["foldin"]
CMD ["up", "--host", "0.0.0.0"]
