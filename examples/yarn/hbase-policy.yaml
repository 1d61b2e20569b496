# One spec for three kinds of pod. Each entry binds the pods that carry its tag:
# no two ZooKeepers share a rack; HBase runs in racks with a ZooKeeper, one to a node; Spark runs beside HBase.
apiVersion: heddle.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: hbase}
spec:
  podSelector: {matchLabels: {stack: hbase}}
  app: hbase
  placement: >-
    zk(3),NOTIN,RACK,zk :
    hbase(5),AND(IN,RACK,zk:NOTIN,NODE,hbase) :
    spark(7),CARDINALITY,NODE,hbase,1,3
