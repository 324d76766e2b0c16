# Two nodes with four GPUs each. The claim sagehop-work must be ReadWriteMany.
apiVersion: v1
kind: Service
metadata:
  name: sagehop-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: sagehop-nodes}
  ports: [{port: 29500}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sagehop-nodes
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
      - {action: Ignore, onExitCodes: {operator: In, values: [75]}}
  template:
    spec:
      restartPolicy: Never
      subdomain: sagehop-nodes
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: train
          image: sagehop:cuda
          command: [resumable, run, torchrun, --nnodes=2, --nproc-per-node=4, "--node-rank=$(NODE)"]
          args: [--master-addr=sagehop-nodes-0.sagehop-nodes, -m, sagehop, train, store, --out, run, --device, cuda]
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
          resources:
            limits: {nvidia.com/gpu: 4, cpu: 16, memory: 64Gi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm} # NCCL's, between the GPUs of a node
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: sagehop-work}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
