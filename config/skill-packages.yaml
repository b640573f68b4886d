# Which package provides what a skill's script asks for. docs/skill-scripts.md says how these lists are used.
# Add an import only if one well-known project owns it: llmfun installs what is listed here without asking.

# Python packages that are imported by their own name, with `_` for `-`.
sameName: >
  accelerate aiofiles aiohttp aiosqlite alembic altair anndata anthropic anyio appdirs arrow arxiv astropy asyncpg
  attrs babel backoff bcrypt beartype bibtexparser bidict black bleach blessed bokeh boltons boto3 botocore brotli
  cachetools cairosvg cartopy catboost cattrs cbor2 celery cerberus certifi cffi chardet charset-normalizer chevron
  chromadb click cloudpickle cohere colorama coloredlogs colorlog configargparse coverage cowsay croniter
  cryptography cssselect cssutils cvxpy dacite dash dask dataclasses-json datasets dateparser deepdiff defusedxml
  diskcache distro django docker docopt docutils docx2pdf docx2txt docxcompose docxtpl duckdb easyocr ebooklib einops
  elasticsearch email-validator emoji et-xmlfile exifread extract-msg fabric faker fastapi fastavro fastmcp
  fastparquet feedparser filelock filetype fiona fire flask folium fonttools freezegun frozendict fsspec ftfy
  fuzzywuzzy gensim geopandas geopy gradio graphviz groq gspread gtts h5py hjson html2text html5lib httpcore httpx
  huggingface-hub humanfriendly humanize hypothesis icalendar idna ijson imagehash imageio imageio-ffmpeg img2pdf
  importlib-metadata importlib-resources inflect inflection iniconfig inquirer invoke ipykernel ipython isodate
  itsdangerous jedi jieba jinja2 jira jmespath joblib json5 jsonlines jsonpatch jsonpath-ng jsonpointer jsonschema
  jupyter-client kaleido keras keyring kubernetes langchain langchain-core langdetect lark libcst librosa lifelines
  lightgbm litellm loguru lxml lz4 mako mammoth markdown markdown2 markdownify markitdown markupsafe marshmallow
  matplotlib mcp mistune mlflow more-itertools moviepy mpmath msal msgpack msgspec mutagen mypy natsort nbclient
  nbconvert nbformat neo4j netaddr netcdf4 networkx nibabel nltk num2words numba numexpr numpy oauthlib ocrmypdf
  olefile ollama omegaconf onnx onnxruntime openai openpyxl optuna orjson ortools packaging pandas paramiko parse
  parsel passlib pathspec pathvalidate patsy pdf2docx pdf2image pdfkit pdfplumber pdfrw peewee pendulum pexpect
  phonenumbers piexif pika pikepdf pillow-heif pint platformdirs playwright plotly plotnine pluggy polars polib praw
  prettytable prompt-toolkit psutil pulp pyarrow pycountry pydantic pydantic-settings pydicom pydot pydub pyfiglet
  pyflakes pygame pygments pylint pymc pymongo pymupdf pymupdf4llm pymysql pyodbc pyotp pypandoc pyparsing pypdf pypdf2
  pypdfium2 pyperclip pyproj pysam pysrt pyspark pytesseract pytest pytz pyvis pyxlsb pyzbar qrcode questionary radon
  rapidfuzz rasterio rdflib rdkit redis referencing regex reportlab requests requests-oauthlib requests-toolbelt
  responses rich rich-click rsa ruff safetensors scanpy scapy schedule schema scipy scrapy seaborn segno selenium semver
  sentence-transformers sentencepiece setuptools shap shapely simplejson simpy six slack-sdk sortedcontainers soundfile
  spacy sphinx sqlalchemy sqlglot sqlite-utils sqlparse srt starlette statsmodels streamlit strictyaml stripe
  structlog svglib svgwrite sympy tablib tabulate tenacity tensorflow termcolor textblob textstat texttable textual
  thefuzz tifffile tiktoken tinycss2 tinydb tldextract tokenizers toml tomli tomli-w tomlkit toolz torch torchaudio
  torchvision tornado tqdm trafilatura transformers tree-sitter trimesh trio tweepy twilio typeguard typer
  typing-extensions tzdata tzlocal ujson unidecode unidiff urllib3 uvicorn validators voluptuous wand watchdog
  watchfiles wcwidth weasyprint webcolors websockets werkzeug wordcloud wrapt xarray xgboost xhtml2pdf xlrd xlsxwriter
  xlwt xmlschema xmltodict xxhash yamllint yarl yfinance youtube-transcript-api yt-dlp zarr zstandard

# Python imports whose package has another name.
otherName:
  attr: attrs
  azure.identity: azure-identity
  azure.storage.blob: azure-storage-blob
  barcode: python-barcode
  Bio: biopython
  bs4: beautifulsoup4
  bson: pymongo
  cairo: pycairo
  camelot: camelot-py
  Crypto: pycryptodome
  Cryptodome: pycryptodomex
  cv2: opencv-python-headless
  dateutil: python-dateutil
  decouple: python-decouple
  dns: dnspython
  docx: python-docx
  dotenv: python-dotenv
  faiss: faiss-cpu
  ffmpeg: ffmpeg-python
  fitz: pymupdf
  fpdf: fpdf2
  frontmatter: python-frontmatter
  git: gitpython
  github: pygithub
  gitlab: python-gitlab
  google.auth: google-auth
  google.cloud.bigquery: google-cloud-bigquery
  google.cloud.storage: google-cloud-storage
  google.genai: google-genai
  google.generativeai: google-generativeai
  google.oauth2: google-auth
  google.protobuf: protobuf
  google_auth_oauthlib: google-auth-oauthlib
  googleapiclient: google-api-python-client
  grpc: grpcio
  hcl2: python-hcl2
  imblearn: imbalanced-learn
  jose: python-jose
  jwt: pyjwt
  Levenshtein: levenshtein
  magic: python-magic
  markdown_it: markdown-it-py
  mpl_toolkits: matplotlib
  mysql.connector: mysql-connector-python
  nacl: pynacl
  odf: odfpy
  OpenSSL: pyopenssl
  pdfminer: pdfminer.six
  PIL: pillow
  pkg_resources: setuptools<81
  pptx: python-pptx
  psycopg: psycopg[binary]
  psycopg2: psycopg2-binary
  pylab: matplotlib
  readability: readability-lxml
  ruamel.yaml: ruamel.yaml
  serial: pyserial
  skimage: scikit-image
  sklearn: scikit-learn
  slugify: python-slugify
  tabula: tabula-py
  umap: umap-learn
  websocket: websocket-client
  webvtt: webvtt-py
  whisper: openai-whisper
  yaml: pyyaml
  zmq: pyzmq

# Node.js packages. A star stands for all that the owner of a scope publishes.
npm: >
  @anthropic-ai/* @aws-sdk/* @azure/* @babel/* @google-cloud/* @google/* @modelcontextprotocol/* @mozilla/readability
  @notionhq/client @octokit/* @playwright/test @slack/* @supabase/supabase-js @xmldom/xmldom acorn adm-zip ajv
  ajv-formats archiver axios better-sqlite3 canvas chalk chart.js cheerio chokidar commander cors csv csv-parse
  csv-parser csv-stringify d3 date-fns dayjs debug diff docx docxtemplater dompurify dotenv echarts ejs esbuild eslint
  exceljs execa express fast-glob fast-xml-parser form-data fs-extra glob globby googleapis got graphql gray-matter
  handlebars highlight.js html-to-text htmlparser2 iconv-lite ignore inquirer jimp js-yaml jsdom json5 jsonwebtoken
  jspdf jszip katex lodash lodash-es luxon mammoth markdown-it marked mathjs mermaid mime mime-types minimatch
  minimist moment mongodb mustache mysql2 nanoid node-fetch node-html-parser nodemailer nunjucks openai ora p-limit
  papaparse pdf-lib pdf-parse pdfjs-dist pdfkit pg picocolors pixelmatch pizzip playwright playwright-core pngjs
  postcss pptxgenjs prettier prompts puppeteer puppeteer-core qrcode react react-dom react-icons redis remark rimraf
  semver sharp simple-git slugify svgo tar three toml ts-morph turndown typescript underscore undici unified uuid ws
  xlsx xml2js yaml yargs zod

# Debian's packages, and the programs or libraries that a script may miss. These are only ever suggested.
system:
  bash: bash
  bc: bc
  build-essential: cc gcc g++
  chromium: chromium chromium-browser
  default-jre-headless: java
  ffmpeg: ffmpeg ffprobe
  file: file
  gh: gh
  ghostscript: gs
  graphviz: dot neato
  imagemagick: convert magick identify mogrify montage
  jq: jq
  libatomic1: libatomic.so.1
  libcairo2: libcairo.so.2
  libgl1: libGL.so.1
  libglib2.0-0: libgthread-2.0.so.0 libglib-2.0.so.0
  libgomp1: libgomp.so.1
  libimage-exiftool-perl: exiftool
  libreoffice: soffice libreoffice
  libxml2-utils: xmllint
  lsof: lsof
  pandoc: pandoc
  pdftk-java: pdftk
  perl: perl
  php-cli: php
  poppler-utils: pdfimages pdfinfo pdftocairo pdftohtml pdftoppm pdftotext pdfunite
  qpdf: qpdf
  rsync: rsync
  ruby: ruby
  shellcheck: shellcheck
  sqlite3: sqlite3
  tesseract-ocr: tesseract
  texlive-latex-base: pdflatex
  tree: tree
  unzip: unzip
  wget: wget
  wkhtmltopdf: wkhtmltopdf
  zip: zip
