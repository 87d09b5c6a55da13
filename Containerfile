# Built by `make image`, which puts the static binary in rootfs/.
FROM scratch
COPY rootfs/ /
# Numeric, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/configrollout"]
