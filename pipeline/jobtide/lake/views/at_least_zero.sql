-- Two sources may disagree by seconds, which must not make a duration negative. Unlike greatest, this keeps a null.
-- Parameters: seconds
CASE WHEN seconds < 0 THEN 0 ELSE seconds END
