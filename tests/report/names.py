"""Class and site names that a page could mishandle."""

MARKUP = '</style><img src=x onerror="alert(1)">'
LONG_NAME = "Universitätsklinikum_Schleswig_Holstein_Dermatologie_Gerät_"
