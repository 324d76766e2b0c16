# One node with one GPU. The claim sagehop-work holds the store, and gets the run and the compiled kernels.
apiVersion: batch/v1
kind: Job
metadata:
  name: sagehop
spec:
  backoffLimit: 3
  podReplacementPolicy: Failed # so that the old pod has saved, and let go of the run
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
      - {action: Ignore, onExitCodes: {operator: In, values: [75]}}
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: train
          image: sagehop:cuda
          args: [train, store, --out, run, --device, cuda]
          resources:
            limits: {nvidia.com/gpu: 1, cpu: 4, memory: 16Gi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: sagehop-work}}
        - {name: tmp, emptyDir: {}}
