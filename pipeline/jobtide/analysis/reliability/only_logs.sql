-- The clusters whose nodes are known from their logs alone.
SELECT DISTINCT cluster FROM fault_events
EXCEPT SELECT DISTINCT cluster FROM node_capacity EXCEPT SELECT DISTINCT cluster FROM jobs WHERE len(nodes) > 0
