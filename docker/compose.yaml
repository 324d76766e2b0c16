# WORK=folder DATASET=store docker compose --file docker/compose.yaml run --rm --user "$(id -u)" cpu   (or cuda)
x-job: &job
  volumes: ["${WORK:?Set WORK to the absolute path of a folder for stores and runs}:/work"]
  read_only: true
  tmpfs: [/tmp]
  network_mode: none
  cap_drop: [ALL]
  stop_grace_period: 30s

services:
  cpu:
    <<: *job
    image: sagehop:cpu
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
    command: [train, "${DATASET:-demo}", --device, cpu]
  cuda:
    <<: *job
    profiles: [cuda]
    image: sagehop:cuda
    build: {context: .., dockerfile: docker/Dockerfile, target: cuda}
    command: [train, "${DATASET:-demo}", --device, cuda]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
