# Built-ins that jaq lacks or defines differently from jq. These come after jaq's, and so shadow them.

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
def reverse: if isstring then explode | reverse_array | implode elif . == null then [] else reverse_array end;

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

# The host's time zone must not change a result.
def localtime: gmtime;
def strflocaltime($format): strftime($format);

def @json: tojson;
def @csv: map(if isstring then "\"\(split("\"") | join("\"\""))\"" end) | join(",");
def @tsv:
  def escape($from; $to): split($from) | join($to);
  map(if isstring then escape("\\"; "\\\\") | escape("\t"; "\\t") | escape("\n"; "\\n") | escape("\r"; "\\r") end)
  | join("\t");
