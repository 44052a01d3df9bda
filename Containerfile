# The image that "etcdpivot image save" writes, for those who build with an engine. Run "make build" first.
FROM scratch
COPY bin/etcdpivot /usr/local/bin/etcdpivot
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/etcdpivot"]
