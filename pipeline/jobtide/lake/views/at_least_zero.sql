-- Two sources may disagree by seconds, which must not make a duration negative. Unlike greatest, this keeps a null.
-- Parameters: seconds
if(seconds < 0, 0, seconds)
