# Prints the URLs that this image's package managers would fetch from. It runs in a container of
# its own, with an empty workarea and an empty HOME. A manager that is missing prints nothing.
exec 2>/dev/null

# pip's default index keeps its files on a second host, which only pip's own code names.
python3 -I -c '
from pip._internal.models.index import PyPI
print(PyPI.simple_url, "https://" + PyPI.file_storage_domain)'
python3 -I -m pip config list | grep -E 'index-url|find-links'
npm config get registry
npm config list | grep ':registry'
yarn config get registry
gem sources --list
go env GOPROXY
go env GOSUMDB | sed -n 's|^\([^ +]*\.[^ +]*\).*|https://\1|p'
env | grep -E '^(PIP_.*INDEX_URL|UV_.*INDEX.*|CARGO_REGISTRIES_.*_INDEX)='
exit 0
