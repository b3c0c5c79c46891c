# Names that jq 1.8 does not have.

def duration_until: _duration_from(now);

# Penstock 0.1 had these, so stored flows may call them.

def isboolean: type == "boolean";
def isnumber: type == "number";
def isstring: type == "string";
def isarray: type == "array";
def isobject: type == "object";
def toarray: if isarray then . else [.] end;
def leaf_paths: paths(scalars);
def key_values: to_entries | map([.key, .value]);
def path_value(targets): path(targets) as $at | [$at, getpath($at)];
def min_by_or_empty(key): select(. != []) | min_by(key);
def max_by_or_empty(key): select(. != []) | max_by(key);
def capture_of_match: add({}, (.[] | select(.name) | {(.name): .string}));
def error_empty: error;
def debug_empty: empty;
def stderr_empty: empty;
def pow10: exp10;
def ilogb: logb;
def scalbn(number; power): ldexp(number; power);
def escape_sh: @sh[1:-1];
def escape_html: @html;
def unescape_html:
  gsub("&(?<name>lt|gt|amp|apos|quot);"; {lt: "<", gt: ">", amp: "&", apos: "'", quot: "\""}[.name]);
def @htmld: tostring | unescape_html;
def encode_uri: @uri;
def decode_uri: @urid;
def encode_base64: @base64;
def decode_base64: @base64d;
