# One solve on a cluster that KubeRay (1.6 or later) makes for it: kubectl apply -f docker/rayjob.yaml
# Push the image built from docker/Dockerfile to your registry, and put its name below.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ipusim-solve
spec:
  entrypoint: ipusim solve mpir --poisson 256,256,256 --tiles 23552 --groups 16 --json
  shutdownAfterJobFinishes: true
  # The dashboard goes with the cluster, this long after the job.
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          securityContext: &unprivileged
            runAsNonRoot: true
          containers:
            - name: head
              image: &image ipusim:0.2.0
              resources:
                requests: &head-size {cpu: "2", memory: 8Gi}
                limits: *head-size
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *unprivileged
            containers:
              - name: worker
                image: *image
                # KubeRay mounts memory at /dev/shm, within this limit.
                resources:
                  requests: &worker-size {cpu: "4", memory: 8Gi}
                  limits: *worker-size
