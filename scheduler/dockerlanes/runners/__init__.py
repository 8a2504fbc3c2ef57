"""One attempt of one lane: on the host, in a container or in a pod."""
