# Adds an environment's `packages` to any image, with whichever package manager it has.
ARG PARENT=llmfun/base
FROM ${PARENT}
ARG PACKAGES
USER root

RUN if command -v apt-get >/dev/null; then \
        export DEBIAN_FRONTEND=noninteractive \
        && apt-get update \
        && apt-get install --yes --no-install-recommends ${PACKAGES} \
        && rm -rf /var/lib/apt/lists/*; \
    elif command -v apk >/dev/null; then \
        apk add --no-cache ${PACKAGES}; \
    elif command -v dnf >/dev/null; then \
        dnf install --assumeyes ${PACKAGES} && dnf clean all; \
    else \
        echo "This image has no apt-get, apk or dnf. Name a dockerfile instead of packages." && exit 1; \
    fi
