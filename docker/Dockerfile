# Written by docker/generate.py from cli/templates/Dockerfile.jinja.
FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
WORKDIR /src
RUN useradd --uid 10001 --create-home intfedsv && install -d -o intfedsv -m 700 /state /ledger

# Debian packages to add. On a GPU, PyTorch needs a C compiler for kernels built on demand.
ARG PACKAGES=
RUN [ -z "$PACKAGES" ] || { apt-get update && apt-get install -y --no-install-recommends $PACKAGES; }

# The large layers come first, so that a change to the code does not download them again.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY ./requirements.lock ./
RUN pip install --no-deps --constraint requirements.lock --index-url "$TORCH_INDEX" torch torchvision

# Extras to install, such as paper or cluster, separated by commas.
ARG EXTRAS=
COPY ./pyproject.toml ./
RUN pip install --constraint requirements.lock ".${EXTRAS:+[$EXTRAS]}"

COPY . .
RUN pip install --no-deps .

USER intfedsv
WORKDIR /work
ENTRYPOINT ["intfedsv"]
