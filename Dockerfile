# One image for the server and for both kinds of agent. docs/containers.md says how to use it.
# It holds no CUDA: the driver comes from the host, and each target installs the libraries of its release.
FROM python:3.11-slim

# git is for targets whose packages come from a repository.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/nightlap
RUN pip install --no-cache-dir --constraint /tmp/nightlap/requirements.lock /tmp/nightlap \
    && rm -rf /tmp/nightlap

# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 nightlap \
    && install -d -o nightlap -g nightlap /var/lib/nightlap /var/cache/nightlap /run/nightlap /srv/nightlap
ENV NIGHTLAP_HOME=/var/lib/nightlap \
    NIGHTLAP_CACHE=/var/cache/nightlap \
    NIGHTLAP_HOST_LOCK=/run/nightlap/host.lock \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PYTHONUNBUFFERED=1
USER nightlap
WORKDIR /srv/nightlap
ENTRYPOINT ["nightlap"]
CMD ["--help"]
