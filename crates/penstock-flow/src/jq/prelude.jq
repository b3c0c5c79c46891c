# Built-ins that jaq lacks or defines differently from jq. Each replaces jaq's of the same name.

def getpath($path): reduce $path[] as $step (.; .[$step] | _bounded);
def setpath($path; $value): getpath($path) = $value;
def recurse(f): def visit: ., (f | _bounded | visit); visit;
def recurse(f; test): recurse(f | select(test));
def recurse: ..;
def while(test; next): def pass: select(test) | ., (next | _bounded | pass); pass;
def until(test; next): def pass: if test then . else next | _bounded | pass end; pass;

def del(f): delpaths([path(f)]);
def pick(f): . as $source | reduce path(f) as $path (null; setpath($path; $source | getpath($path)));
def walk(f): def visit: if isarray then map(visit) elif isobject then map_values(visit) end | f; visit;
def leaf_paths: paths(scalars);

def in(container): . as $key | container | has($key);
def inside(whole): . as $part | whole | contains($part);
def index($part): indices($part) | .[0];
def rindex($part): indices($part) | .[-1];
def toarray: if isarray then . else [.] end;
def transpose: . as $rows | [range([0, (.[] | length)] | max) as $column | $rows | map(.[$column])];
def reverse: if isstring then explode | _reverse | implode elif . == null then [] else _reverse end;
def flatten($depth):
  def items($left): .[] | if isarray and $left > 0 then items($left - 1) end;
  if $depth < 0 then error("flatten depth must not be negative") else [items($depth)] end;
def flatten: flatten(infinite);

def toboolean:
  if isboolean then . elif . == "true" then true elif . == "false" then false
  else error("\(type) (\(tojson)) cannot be parsed as a boolean") end;

def ltrimstr($start): if isstring and ($start | isstring) and startswith($start) then .[$start | length:] end;
def rtrimstr($end_): if isstring and ($end_ | isstring) and endswith($end_) then .[:length - ($end_ | length)] end;
def trimstr($both): ltrimstr($both) | rtrimstr($both);

def from_entries:
  reduce .[] as $entry ({};
    ($entry | first((.key, .k, .name, .Name, .Key, .K | values), null) | tostring) as $key
    | . + {($key): ($entry | if has("value") then .value elif has("Value") then .Value else .v end)});
def with_entries(f): to_entries | map(f) | from_entries;

def IN(candidates): . as $wanted | any(candidates; . == $wanted);
def IN(source; candidates): any(source; IN(candidates));
def INDEX(rows; key): reduce rows as $row ({}; . + {($row | key | tostring): $row});
def INDEX(key): INDEX(.[]; key);
def JOIN($index; rows; key): rows | [., $index[key]];
def JOIN($index; rows; key; combine): JOIN($index; rows; key) | combine;
def JOIN($index; key): [JOIN($index; .[]; key)];

def tostream:
  def events($at):
    if (isarray or isobject) and length > 0
    then keys_unsorted as $keys | ($keys[] as $key | .[$key] | events($at + [$key])), [$at + $keys[-1:]]
    else [$at, .] end;
  events([]);
def fromstream(events):
  foreach events as $event ([];
    (if length == 2 then null else .[0] end) as $partial
    | if $event | length == 2 then [$partial | setpath($event[0]; $event[1])] else [$partial] end
    | if ($event[0] | length) + ($event | length) == 2 then . + ["whole"] end;
    select(length == 2) | .[0]);
def truncate_stream(events): . as $levels | null | events | select(.[0] | length > $levels) | .[0] |= .[$levels:];

# Flags may be null, and a lone argument may be `[pattern, flags]`.
def _pattern: if isarray then . else [.] end;
def _groups: map(select(.name) | {(.name): .string}) | add + {};
def test($re; $flags): _pieces($re; $flags) | length > 1;
def match($re; $flags): _pieces($re; $flags)[] | objects;
def capture($re; $flags): match($re; $flags) | .captures | _groups;
def scan($re; $flags): match($re; "g" + $flags) | if .captures == [] then .string else .captures | map(.string) end;
def split($re; $flags): _pieces($re; "g" + $flags) | map(strings);
def splits($re; $flags): split($re; $flags)[];
def sub($re; replacement; $flags):
  [_pieces($re; $flags)[] | if isobject then [.captures | _groups | replacement] end] as $parts
  | range([$parts[] | arrays | length] | max // 1) as $result
  | $parts | map(if isarray then "" + .[$result] end) | join("");
def gsub($re; replacement; $flags): sub($re; replacement; "g" + $flags);
def test($re): ($re | _pattern) as [$re, $flags] | test($re; $flags);
def match($re): ($re | _pattern) as [$re, $flags] | match($re; $flags);
def capture($re): ($re | _pattern) as [$re, $flags] | capture($re; $flags);
def scan($re): scan($re; null);
def splits($re): splits($re; null);
def sub($re; replacement): sub($re; replacement; null);
def gsub($re; replacement): sub($re; replacement; "g");

# jaq turns seconds into microseconds without checking for overflow.
def _in_calendar: if isnumber and fabs > 1e12 then error("\(.) seconds is out of the range of dates") end;
def gmtime: _in_calendar | _gmtime;
def strftime($format): _in_calendar | _strftime($format);
def todateiso8601: if isarray then mktime end | floor | _todateiso8601;
def todate: todateiso8601;
# The host's time zone must not change a result.
def localtime: gmtime;
def strflocaltime($format): strftime($format);

def @json: tojson;
def @html: tostring | escape_html | split("&apos;") | join("&#39;");
def @base64d: tostring | . + "=" * (3 - (length + 3) % 4) | decode_base64;
def @csv: map(if isstring then "\"\(split("\"") | join("\"\""))\"" end) | join(",");
def @tsv:
  def escape($from; $to): split($from) | join($to);
  map(if isstring then escape("\\"; "\\\\") | escape("\t"; "\\t") | escape("\n"; "\\n") | escape("\r"; "\\r") end)
  | join("\t");
def format($name):
  if $name == "text" then @text elif $name == "json" then @json elif $name == "csv" then @csv
  elif $name == "tsv" then @tsv elif $name == "html" then @html elif $name == "uri" then @uri
  elif $name == "urid" then @urid elif $name == "sh" then @sh elif $name == "base64" then @base64
  elif $name == "base64d" then @base64d elif $name == "base32" then @base32 elif $name == "base32d" then @base32d
  else error("\($name) is not a valid format") end;
