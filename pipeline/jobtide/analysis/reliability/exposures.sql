WITH $watched
SELECT cluster, node, gres_type, coalesce(gpus, 0) AS gpus, node_days, busy_days, joint_days
FROM watched LEFT JOIN node_types USING (cluster, node)
