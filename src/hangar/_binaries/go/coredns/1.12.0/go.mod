module pinned

go 1.26.2

require github.com/coredns/coredns v1.12.0
