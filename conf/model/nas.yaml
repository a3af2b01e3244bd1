name: nas
