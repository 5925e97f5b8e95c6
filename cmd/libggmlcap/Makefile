# make -C cmd/libggmlcap PREFIX=/somewhere builds the shared and the static library, and installs them there.
PREFIX ?= /usr/local
VERSION ?= 0.0.0

ifeq ($(shell go env GOOS),darwin)
SHARED = libggmlcap.dylib
NAME_FLAG = -Wl,-install_name,@rpath/$(SHARED)
SYSTEM_LIBS = -framework CoreFoundation -framework Security -lresolv
else
SHARED = libggmlcap.so
NAME_FLAG = -Wl,-soname,$(SHARED)
SYSTEM_LIBS = -pthread -ldl -lresolv
endif

export CGO_ENABLED = 1

.PHONY: install
install:
	mkdir -p "$(PREFIX)/lib/pkgconfig" "$(PREFIX)/include/ggmlcap"
	go build -buildmode=c-shared -ldflags=-extldflags=$(NAME_FLAG) -o "$(PREFIX)/lib/$(SHARED)" .
	go build -buildmode=c-archive -o "$(PREFIX)/lib/libggmlcap.a" .
	rm -f "$(PREFIX)/lib/libggmlcap.h"
	cp ggmlcap.h module.modulemap "$(PREFIX)/include/ggmlcap"
	sed 's/@VERSION@/$(VERSION)/; s/@SYSTEM_LIBS@/$(SYSTEM_LIBS)/' ggmlcap.pc.in > "$(PREFIX)/lib/pkgconfig/ggmlcap.pc"
