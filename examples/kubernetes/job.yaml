# One pod a node, all running the same command and meeting at pod 0.
#
#   dslaunch keygen --key-file key
#   kubectl create secret generic dslaunch-key --from-file=key
#   kubectl apply -f job.yaml
#   kubectl logs -f --selector job-name=train
---
# Gives pod 0 the name train-0.train.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  # Keep these two equal to --nnodes.
  completions: 3
  parallelism: 3
  # Every pod exits with the job's status, so there is no use in replacing just one.
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      # Longer than --shutdown-timeout, which is 30 s unless set.
      terminationGracePeriodSeconds: 45
      containers:
        - name: train
          image: dslaunch:latest  # From examples/Dockerfile, pushed where the cluster can pull it.
          command: [dslaunch]
          args:
            - --nnodes=3
            - --node-rank=$(NODE_RANK)
            - --master-addr=train-0.train
            - --key-file=/etc/dslaunch/key
            - pytorch_ddp.py
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          # With GPUs, each pod runs one rank on each:
          # resources: {limits: {nvidia.com/gpu: 8}}
          volumeMounts:
            - {name: key, mountPath: /etc/dslaunch, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: key
          secret:
            secretName: dslaunch-key
            defaultMode: 256  # 0400: dslaunch refuses a key that other users can read.
        # A container's own 64 MiB is too little for NCCL and data loaders.
        - name: shared-memory
          emptyDir: {medium: Memory}
