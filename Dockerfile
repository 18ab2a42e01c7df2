FROM python:3.11-slim

# Extras to install, as in: --build-arg EXTRAS=torch,mujoco
ARG EXTRAS=""
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source${EXTRAS:+[$EXTRAS]}"

# A volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 pgengine \
    && install --directory --owner pgengine /data /home/pgengine/.cache
USER 10001
WORKDIR /home/pgengine
ENV HOME=/home/pgengine PGENGINE_DATA_DIR=/data PYTHONUNBUFFERED=1

# Alone, the image is the embedded server. It will not start without PGENGINE_API_KEY.
EXPOSE 8000
CMD ["pgengine", "serve", "--host", "0.0.0.0"]
