FROM python:3.11-slim-bookworm AS build
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/venv/bin:$PATH
RUN python -m venv /opt/venv
WORKDIR /source
# torch has a layer of its own, so that a change to the code does not download it again.
COPY requirements.lock ./
RUN pip install --constraint requirements.lock --no-deps --index-url "$TORCH_INDEX_URL" torch
COPY . .
RUN pip install --constraint requirements.lock .

FROM python:3.11-slim-bookworm
RUN useradd --create-home --uid 10001 matchtree && install -d -o matchtree -g matchtree /data
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH MATCHTREE_DATA_DIR=/data PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/matchtree
VOLUME /data
EXPOSE 8000 8001
CMD ["matchtree", "--help"]
