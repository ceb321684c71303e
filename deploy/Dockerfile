# The image for deploy/kuberay-job.yaml. It has never been built. From the root of a clone:
#   docker build -f deploy/Dockerfile -t REGISTRY/rllib-evo:0.2.0 .
FROM python:3.12-slim

# KubeRay's health probes may call wget, and MuJoCo draws through OSMesa.
RUN apt-get update && apt-get install -y --no-install-recommends libosmesa6 wget && rm -rf /var/lib/apt/lists/*
# For GPUs, leave out this line: pip then takes the build for CUDA.
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.13.0

WORKDIR /app
COPY constraints.txt pyproject.toml README.md setup.cfg setup.py ./
COPY experiments experiments
COPY rllib_evo rllib_evo
COPY rllib_evo_command rllib_evo_command
# A RayJob is submitted through the dashboard, which is in Ray's `default` extra.
RUN pip install --no-cache-dir --constraint constraints.txt . 'ray[default]'
