FROM python:3.11-slim

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1 PYTHONPATH=/work/.intfedsv
WORKDIR /work

RUN pip install --no-deps --index-url "$TORCH_INDEX" torch
COPY requirements.txt ./
RUN pip install --requirement requirements.txt && useradd --uid 10001 --create-home intfedsv

COPY --chown=intfedsv . .
USER intfedsv
ENTRYPOINT ["python", "-P", "-m", "intfedsv.cli"]
