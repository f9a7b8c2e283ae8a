SELECT DISTINCT node FROM node_names WHERE $cluster
