# PBT over AES-RL as a KubeRay job. It has never been deployed. See docs/clusters.md.
# Replace REGISTRY and BUCKET, create the secret `aws` with the AWS variables, and then:
#   kubectl apply -f deploy/kuberay-job.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: halfcheetah-aesrl-pbt
spec:
  # To go on after the head was lost, delete the job, and apply it again with: rllib train --resume URI --ray-address auto
  entrypoint: >-
    rllib train -f /app/experiments/halfcheetah_aesrl_pbt.yaml --ray-address auto --storage-path s3://BUCKET/results
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # Ray starts only with a token. This needs KubeRay 1.6
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: REGISTRY/rllib-evo:0.2.0
              envFrom: [{secretRef: {name: aws}}]
              resources: {limits: {cpu: "2", memory: 8Gi}}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: REGISTRY/rllib-evo:0.2.0
                envFrom: [{secretRef: {name: aws}}]
                resources: {limits: {cpu: "4", memory: 8Gi}}
