<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
  "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<!-- For /usr/share/dbus-1/interfaces/. The object is /org/promptd/Daemon1. -->
<node>
  <interface name="org.promptd.Daemon1">
    <!-- Blocks until the answer is whole. Failures are errors named org.promptd.Error.*. -->
    <method name="Ask">
      <arg name="prompt" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="text" type="s" direction="out"/>
      <arg name="details" type="a{sv}" direction="out"/>
    </method>
    <!-- Ask with no options and no details, for callers such as dbus-send. -->
    <method name="Prompt">
      <arg name="prompt" type="s" direction="in"/>
      <arg name="text" type="s" direction="out"/>
    </method>
    <!-- Returns an org.promptd.Request1 object at once. The option handle_token sets the last part of its path. -->
    <method name="Start">
      <arg name="prompt" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="request" type="o" direction="out"/>
    </method>
    <!-- Reads the configuration again, and returns when its models have loaded. After an error the old one stays. -->
    <method name="Reload">
    </method>
    <!-- The default model can answer. -->
    <property name="Ready" type="b" access="read"/>
    <!-- The state of each model, as JSON. -->
    <property name="StatusJson" type="s" access="read"/>
  </interface>
</node>
