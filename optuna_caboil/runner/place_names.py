"""What the name of an argument says of its value: that it is a place, and one that is written."""

import re

FOLDER = re.compile(r"dir(path|name|ectory)?(_|$)|folder|(^|_)root$")
FILE = re.compile(r"path$|file(_?name)?$|fname$|(^|_)(out|output|dest|destination|to)$")
OUTPUT = re.compile(
    r"dirpath|(^|_)(out|output|save|log|logging|dump|export|write|backup|dest|destination|result"
    r"|trace|work|run|exp|experiment|tensorboard|default_root)s?(dir|path|file)?(_|$)"
)
INPUT = re.compile(r"(^|_)(class|data|cache|load|input|source|pretrained|tokenizer)")
SUFFIX = re.compile(r"\.[A-Za-z]\w*$")
