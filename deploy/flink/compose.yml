# A Flink session cluster for bayes-stream. docs/clusters.md has the commands to submit and upgrade.
#   JOB_DATA=/srv/bayes docker compose -f deploy/flink/compose.yml up
# The task manager, its Python workers and the submitter must see JOB_DATA at the same path.
x-flink: &flink
  image: flink:2.1.3-java21
  volumes: ["${JOB_DATA:?set JOB_DATA to a folder that Flink may write to}:${JOB_DATA}"]
  environment:
    FLINK_PROPERTIES: |
      jobmanager.rpc.address: jobmanager
      taskmanager.numberOfTaskSlots: 2
      taskmanager.memory.process.size: 4g
      state.backend.type: rocksdb
      execution.checkpointing.incremental: true
      execution.checkpointing.dir: file://${JOB_DATA}/flink-checkpoints
      execution.checkpointing.savepoint-dir: file://${JOB_DATA}/savepoints

services:
  jobmanager:
    <<: *flink
    command: jobmanager
    ports: ["127.0.0.1:8081:8081"]
  taskmanager:
    <<: *flink
    command: taskmanager
  python-workers:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    platform: linux/amd64 # as its kernels are compiled for
    command: --worker_pool
    network_mode: service:taskmanager # Flink reaches it at localhost:50000
    volumes: ["${JOB_DATA}:${JOB_DATA}"]
