FROM python:3.11-slim

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# Extras to install, such as paper or cluster, separated by commas.
ARG EXTRAS=

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
WORKDIR /src

# The large layer comes first, so that a change to the code does not download it again.
COPY requirements.lock ./
RUN pip install --no-deps --constraint requirements.lock --index-url "$TORCH_INDEX" torch

COPY . .
RUN pip install --constraint requirements.lock ".${EXTRAS:+[$EXTRAS]}" \
    && useradd --uid 10001 --create-home intfedsv

USER intfedsv
WORKDIR /work
ENTRYPOINT ["intfedsv"]
