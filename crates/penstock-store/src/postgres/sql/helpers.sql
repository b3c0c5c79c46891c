-- What the statements need that SQL lacks.

CREATE FUNCTION ps_clock() RETURNS bigint LANGUAGE sql AS $$
    SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
$$;

-- A column as bytes, whichever type it has.
CREATE FUNCTION ps_bytes(bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$ SELECT $1 $$;
CREATE FUNCTION ps_bytes(text) RETURNS bytea LANGUAGE sql STABLE AS $$ SELECT convert_to($1, 'UTF8') $$;

-- The strings of a JSON array.
CREATE FUNCTION ps_names(text) RETURNS bytea[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT convert_to(name, 'UTF8') FROM json_array_elements_text($1::json) name)
$$;
